# Dask and Ray run whatever they are sent, so only this namespace and KubeRay's operator may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pairloom-inside-only
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kuberay-system}
