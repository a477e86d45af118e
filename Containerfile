# docs/install.md shows how to run it.
FROM python:3.11-slim-bookworm

COPY pyproject.toml constraints.txt README.md LICENSE /usr/src/spamd/
COPY spamd /usr/src/spamd/spamd
RUN python -m venv /opt/spamd \
    && /opt/spamd/bin/pip install --no-cache-dir --constraint /usr/src/spamd/constraints.txt \
        '/usr/src/spamd[postgresql]' \
    && install -d -m 700 -o 783 -g 783 /var/lib/spamd

# The configuration is in the volume too, so that the console can save thresholds.
ENV PATH=/opt/spamd/bin:$PATH SPAMD_CONFIG=/var/lib/spamd/spamd.yaml HOME=/var/lib/spamd
USER 783:783
# A new volume starts with this file. The milter is the one position that needs no next hop.
RUN spamd init --position milter > /dev/null
VOLUME /var/lib/spamd

HEALTHCHECK --start-period=60s --timeout=20s CMD ["spamd", "doctor", "--daemon"]
ENTRYPOINT ["spamd"]
CMD ["serve"]
