# One replica: its home knows which jobs are running. Jobs that a restart cuts short go on by themselves.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pairloom-service
spec:
  replicas: 1
  serviceName: pairloom-service
  selector:
    matchLabels: {app.kubernetes.io/name: pairloom-service}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pairloom-service}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # For the checkpoints of its training jobs.
      terminationGracePeriodSeconds: 150
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: pairloom:cpu
          args: [pairloom, serve, --host=0.0.0.0, --port=8470, --root=/data]
          envFrom:
            - secretRef: {name: pairloom-credentials, optional: true}
          ports:
            - {name: http, containerPort: 8470}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: home, mountPath: /var/lib/pairloom}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: pairloom-data}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: pairloom-service
spec:
  selector: {app.kubernetes.io/name: pairloom-service}
  ports:
    - {name: http, port: 8470, targetPort: http}
---
# It asks for a token, so an ingress controller or Prometheus in any namespace may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pairloom-service
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: pairloom-service}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
