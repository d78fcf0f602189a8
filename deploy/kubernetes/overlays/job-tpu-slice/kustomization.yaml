apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pairloom
resources: [../ray-tpu-slice]
components: [../../components/ray-job]
