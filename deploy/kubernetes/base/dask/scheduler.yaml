apiVersion: apps/v1
kind: Deployment
metadata:
  name: pairloom-dask
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: pairloom-dask}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pairloom-dask}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: pairloom:cpu
          args: [dask, scheduler, --host=0.0.0.0, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
          ports:
            - {name: dask, containerPort: 8786}
          readinessProbe:
            tcpSocket: {port: dask}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: pairloom-dask
spec:
  selector: {app.kubernetes.io/name: pairloom-dask}
  ports:
    - {name: dask, port: 8786, targetPort: dask}
