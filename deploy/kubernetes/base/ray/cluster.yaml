# Each worker pod has one unit of the resource "trainer" or "scorer", and so takes one process of that kind.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: pairloom
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        automountServiceAccountToken: false
        terminationGracePeriodSeconds: 150
        securityContext: &pod
          runAsNonRoot: true
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: pairloom:cpu
            env: &patience
              # Seconds for a checkpoint, when a pod is told to end and when a job is stopped.
              - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "120"}
              - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "120"}
            envFrom: &credentials
              - secretRef: {name: pairloom-credentials, optional: true}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            securityContext: &container
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - &mount {name: data, mountPath: /data}
              - {name: settings, mountPath: /etc/pairloom}
        volumes:
          - &data {name: data, persistentVolumeClaim: {claimName: pairloom-data}}
          - {name: settings, configMap: {name: pairloom-training}}
  workerGroupSpecs:
    - groupName: trainers
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams:
        resources: '"{\"trainer\": 1}"'
      template: &worker
        spec:
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 150
          securityContext: *pod
          containers:
            - name: worker
              image: pairloom:cpu
              env: *patience
              envFrom: *credentials
              resources:
                limits: {cpu: "8", memory: 32Gi}
              securityContext: *container
              volumeMounts: [*mount]
          volumes: [*data]
    - groupName: scorers
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams:
        resources: '"{\"scorer\": 1}"'
      template: *worker
