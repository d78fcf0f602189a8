# One trainer, which spreads each batch over the four chips of one TPU v5e host on GKE.
- {op: replace, path: /spec/workerGroupSpecs/0/replicas, value: 1}
- {op: replace, path: /spec/workerGroupSpecs/0/template/spec/containers/0/image, value: "pairloom:tpu"}
- op: replace
  path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/limits
  value: {cpu: "24", memory: 128Gi, google.com/tpu: "4"}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/nodeSelector
  value: {cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice, cloud.google.com/gke-tpu-topology: 2x2}
- {op: add, path: /spec/workerGroupSpecs/0/template/spec/tolerations, value: [{key: google.com/tpu, operator: Exists}]}
# Scorers stay on CPUs.
- {op: replace, path: /spec/workerGroupSpecs/1/replicas, value: 4}
