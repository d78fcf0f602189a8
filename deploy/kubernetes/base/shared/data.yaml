# Sources, datasets, runs and the model cache. Every pod mounts it at /data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pairloom-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
