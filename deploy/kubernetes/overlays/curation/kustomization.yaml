apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pairloom
resources: [../../base/shared, ../../base/dask, ../../base/curation]
