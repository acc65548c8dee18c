# A default image for boxes on x86 nodes. Build it, push it, and name it in the
# GPUPolicy's defaultImage.
FROM docker.io/nvidia/cuda:12.8.1-cudnn-devel-ubuntu24.04

ARG TORCH=2.8.0
ARG EFA_INSTALLER=1.43.2
ARG NCCL_TESTS=v2.16.9
ARG DEBIAN_FRONTEND=noninteractive

RUN apt-get update && apt-get install -y --no-install-recommends \
      build-essential ca-certificates ccache clang cmake curl gdb git git-lfs htop less locales ninja-build \
      openssh-client pciutils python3-dev python3-venv rsync sudo tmux vim zsh \
    && rm -rf /var/lib/apt/lists/*

# libfabric, Open MPI and NCCL's EFA plugin. The kernel's part is on the node.
RUN apt-get update \
    && curl -fsSL "https://efa-installer.amazonaws.com/aws-efa-installer-${EFA_INSTALLER}.tar.gz" | tar -xz -C /tmp \
    && cd /tmp/aws-efa-installer && ./efa_installer.sh -y --skip-kmod --skip-limit-conf --no-verify \
    && rm -rf /tmp/aws-efa-installer /var/lib/apt/lists/*
ENV LD_LIBRARY_PATH=/opt/amazon/efa/lib:/opt/amazon/openmpi/lib:/opt/amazon/ofi-nccl/lib:/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu:${LD_LIBRARY_PATH}

RUN git clone --depth 1 --branch "${NCCL_TESTS}" https://github.com/NVIDIA/nccl-tests /tmp/nccl-tests \
    && make -C /tmp/nccl-tests -j"$(nproc)" MPI=1 MPI_HOME=/opt/amazon/openmpi \
    && install /tmp/nccl-tests/build/*_perf /usr/local/bin && rm -rf /tmp/nccl-tests

RUN python3 -m venv /opt/python \
    && /opt/python/bin/pip install --no-cache-dir "torch==${TORCH}" --index-url https://download.pytorch.org/whl/cu128 \
    && /opt/python/bin/pip install --no-cache-dir numpy jupyterlab

# A new disk gets this environment from /etc/skel, so what `pip install` adds lasts.
# It sees the packages above, and its own come first.
RUN python3 -m venv /home/dev/.venv \
    && echo /opt/python/lib/python3.12/site-packages > /home/dev/.venv/lib/python3.12/site-packages/image.pth \
    && for tool in torchrun jupyter jupyter-lab ipython; do \
         sed '1s|.*|#!/home/dev/.venv/bin/python|' "/opt/python/bin/$tool" > "/home/dev/.venv/bin/$tool" && chmod +x "/home/dev/.venv/bin/$tool"; \
       done \
    && mv /home/dev/.venv /etc/skel/ \
    && echo '[ -e ~/.venv ] || cp -a /etc/skel/.venv ~/' > /etc/profile.d/venv.sh
ENV VIRTUAL_ENV=/home/dev/.venv \
    JUPYTER_PATH=/opt/python/share/jupyter JUPYTERLAB_DIR=/opt/python/share/jupyter/lab JUPYTER_CONFIG_PATH=/opt/python/etc/jupyter \
    PATH=/home/dev/.venv/bin:/opt/python/bin:/usr/lib/ccache:/opt/amazon/openmpi/bin:/opt/amazon/efa/bin:${PATH} \
    LANG=C.UTF-8
CMD ["bash"]
