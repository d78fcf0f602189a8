# Trainers
- {op: replace, path: /spec/workerGroupSpecs/0/template/spec/containers/0/image, value: "pairloom:cuda"}
- {op: add, path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: "1"}
- {op: add, path: /spec/workerGroupSpecs/0/template/spec/tolerations, value: [{key: nvidia.com/gpu, operator: Exists}]}
# Scorers only run the model forwards, so a nodeSelector may give them a smaller kind of GPU.
- {op: replace, path: /spec/workerGroupSpecs/1/template/spec/containers/0/image, value: "pairloom:cuda"}
- {op: add, path: /spec/workerGroupSpecs/1/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: "1"}
- {op: add, path: /spec/workerGroupSpecs/1/template/spec/tolerations, value: [{key: nvidia.com/gpu, operator: Exists}]}
