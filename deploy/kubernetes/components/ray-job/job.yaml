apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pairloom-training
spec:
  entrypoint: >-
    pairloom train /data/datasets/web --out=/data/runs/first --recipe=acid-finetune
    --config=/etc/pairloom/train.yaml --address=auto
  # A new try gets a new cluster, and resumes from the run's checkpoint.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
