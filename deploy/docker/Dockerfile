# One image for the server and the sites. From the repository's root:
#   docker build -f deploy/docker/Dockerfile -t fedcxr .
FROM python:3.11-slim
COPY pyproject.toml README.md /source/
COPY fedcxr /source/fedcxr
COPY server /source/server
COPY sites /source/sites
RUN pip install --no-cache-dir /source && rm -r /source

# Kits are readable by their owner only, so compose.yaml runs this as that user.
USER 1000
ENV HOME=/tmp
ENTRYPOINT ["fedcxr"]
