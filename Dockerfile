# One image for the web server and all workers. On Linux, torch's usual wheels bring CUDA along.
FROM python:3.11-slim

# Triton compiles a small C module when it first launches a kernel on a GPU.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists/*

ARG EXTRAS=quantization,s3
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]" \
    && rm -r /source \
    && useradd --create-home --uid 1000 worldlab \
    && install -d -o worldlab /data /cache

USER worldlab
WORKDIR /home/worldlab
ENV WORLDLAB_HOME=/data HF_HOME=/cache PYTHONUNBUFFERED=1
EXPOSE 8000
CMD ["worldlab", "up", "--host", "0.0.0.0"]
