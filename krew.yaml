# `make release` fills this in, as dist/gpu.yaml.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gpu
spec:
  version: {{.Version}}
  homepage: {{.Repository}}
  shortDescription: Get a shell on your own GPUs, for a set time
  description: |
    Reserves GPUs in a shared cluster and opens a shell on them, with your own
    disk. When they are busy you are promised a start time.
  caveats: |
    The cluster needs kubectl gpu installed by an admin. To check, run:
      kubectl gpu doctor
  platforms:
{{- range .Archives}}
    - selector:
        matchLabels: {os: {{.OS}}, arch: {{.Arch}}}
      uri: {{$.Repository}}/releases/download/{{$.Version}}/{{.File}}
      sha256: "{{.SHA256}}"
      bin: {{.Program}}
{{- end}}
