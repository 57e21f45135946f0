FROM python:3.11-slim-bookworm AS build
# cpu, or the name of one of PyTorch's CUDA builds, such as cu130.
ARG TORCH=cpu
RUN python -m venv /opt/fitserve
ENV PATH=/opt/fitserve/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
RUN pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH}" --no-deps "$(grep '^torch==' constraints.txt)"
COPY pyproject.toml README.md ./
COPY app app
RUN pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
# LightGBM needs OpenMP.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 1000 --create-home fitserve && install --directory --owner 1000 /models /secrets /encoders
COPY --from=build /opt/fitserve /opt/fitserve
ENV PATH=/opt/fitserve/bin:$PATH FITSERVE_MODELS=/models FITSERVE_HOST=0.0.0.0 HF_HOME=/encoders
USER 1000
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
  CMD ["python", "-c", "import os, urllib.request; urllib.request.urlopen(f\"http://127.0.0.1:{os.environ.get('FITSERVE_PORT', 8000)}/health/ready?queue=false\", timeout=5)"]
ENTRYPOINT ["fitserve"]
CMD ["serve"]
