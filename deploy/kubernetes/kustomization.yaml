# Needs the secrets mmr-storage, mmr-access and mmr-dask-tls: docs/deployment.md says how to make them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mmr
resources: [dask.yaml, prefect.yaml, serve.yaml]
images: # set newName to where you pushed them
  - {name: mmr-train, newTag: 0.2.0}
  - {name: mmr-serve, newTag: 0.2.0}
configMapGenerator:
  - name: mmr-dask
    literals:
      - DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
      - DASK_DISTRIBUTED__COMM__TLS__CA_FILE=/tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT=/tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY=/tls/tls.key
      - DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT=/tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY=/tls/tls.key
      - DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT=/tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY=/tls/tls.key
patches:
  - target: {kind: Deployment}
    patch: |-
      - {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
      - {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
      - op: add
        path: /spec/template/spec/securityContext
        value: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
