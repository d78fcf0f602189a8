# One TPU v5e slice of 16 chips on GKE: four hosts, each with one trainer. GKE's Ray webhook tells them of each other.
- {op: add, path: /spec/workerGroupSpecs/0/numOfHosts, value: 4}
- {op: replace, path: /spec/workerGroupSpecs/0/template/spec/nodeSelector/cloud.google.com~1gke-tpu-topology, value: 4x4}
- {op: add, path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/requests, value: {google.com/tpu: "4"}}
- {op: replace, path: /spec/workerGroupSpecs/1/replicas, value: 16}
