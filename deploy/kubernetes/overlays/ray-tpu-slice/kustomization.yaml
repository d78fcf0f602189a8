apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pairloom
resources: [../ray-tpu]
configMapGenerator:
  - {name: pairloom-training, behavior: replace, files: [train.yaml], options: {disableNameSuffixHash: true}}
patches:
  - {target: {kind: RayCluster}, path: groups.yaml}
