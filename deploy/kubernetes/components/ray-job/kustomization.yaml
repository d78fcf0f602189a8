# Turns the RayCluster into a RayJob, which starts that cluster, trains and deletes it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [job.yaml]
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /metadata/annotations/config.kubernetes.io~1local-config
        value: "true"
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
