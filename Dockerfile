FROM freqtradeorg/freqtrade:stable_freqairl

# "[ray]", "[tune]" or "[ray,tune]"
ARG EXTRAS=""

USER ftuser
COPY --chown=ftuser:ftuser . /tmp/freqai-ppo
RUN pip install --user --no-cache-dir "/tmp/freqai-ppo${EXTRAS}" && rm -rf /tmp/freqai-ppo
# A volume that is mounted here takes this folder's owner.
RUN mkdir -p /tmp/ray
