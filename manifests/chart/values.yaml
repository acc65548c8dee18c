# Where the images are.
registry: localhost/kubectl-gpu
# The Kubernetes groups whose members may reserve GPUs in gpu-boxes.
userGroups: []
# Run the privileged builder behind --dockerfile, and let those groups use it.
builder: false
# Run the scheduler extender, for `protection: Extender`.
extender: false
