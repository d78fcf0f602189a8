apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster.yaml]
configMapGenerator:
  - name: pairloom-training
    files: [train.yaml]
    # Kustomize would not follow a changed name into KubeRay's kinds.
    options: {disableNameSuffixHash: true}
