apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pairloom
resources: [../../base/shared, ../../base/dask, ../../base/service]
components: [../../components/postgres]
patches:
  - target: {kind: StatefulSet, name: pairloom-service}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --curate-option=runner=dask}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--curate-option=scheduler=tcp://pairloom-dask:8786"}
