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
            matchExpressions:
              # Where the operator runs. If it cannot ask a RayJob how it is doing, it tears the job down.
              - {key: kubernetes.io/metadata.name, operator: In, values: [ray-system, kuberay-system]}
