# Keeps the service's state in the PostgreSQL whose URL is under the key "url" of the secret pairloom-database.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: StatefulSet, name: pairloom-service}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env
        value:
          - name: PAIRLOOM_DATABASE
            valueFrom:
              secretKeyRef: {name: pairloom-database, key: url}
