apiVersion: apps/v1
kind: Deployment
metadata:
  name: pairloom-dask-workers
spec:
  replicas: 4
  selector:
    matchLabels: {app.kubernetes.io/name: pairloom-dask-workers}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pairloom-dask-workers}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: pairloom:cpu
          args:
            - dask
            - worker
            - tcp://pairloom-dask:8786
            - --nthreads=1
            # The pod's limit. Unset, Dask divides that by the number of the node's cores.
            - --memory-limit=6GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - secretRef: {name: pairloom-credentials, optional: true}
          resources:
            requests: {cpu: "1", memory: 6Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: pairloom-data}}
