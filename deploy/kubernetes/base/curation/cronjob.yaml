apiVersion: batch/v1
kind: CronJob
metadata:
  name: pairloom-curation
spec:
  schedule: 0 3 * * 1
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Each try goes on from where the last one stopped. Exit 2 is a mistake in the command, which no retry fixes.
      backoffLimit: 3
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: curate
              image: pairloom:cpu
              args:
                - pairloom
                - curate
                - /data/incoming/*
                - --out=/data/datasets/web
                # Selection needs the embeddings, and `train` would otherwise compute them on Ray's small head.
                - --embed
                - --runner=dask
                - --scheduler=tcp://pairloom-dask:8786
              envFrom:
                - secretRef: {name: pairloom-credentials, optional: true}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: pairloom-data}}
