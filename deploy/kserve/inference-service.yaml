# Needs KServe, and the secrets mmr-storage and mmr-access: docs/deployment.md says how to make them.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: gate # the bundle's name, which is the model's name in /v2/models/NAME
  namespace: mmr
  labels:
    networking.kserve.io/visibility: cluster-local
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4
    automountServiceAccountToken: false
    containers:
      - name: kserve-container
        image: mmr-serve:0.2.0 # set to where you pushed it
        command: [mmr, serve, gate@production, --host, 0.0.0.0, --port, "8080"]
        ports:
          - {containerPort: 8080, protocol: TCP}
        env:
          - {name: PROTOCOL, value: v2}
          - name: MMR_TOKEN
            valueFrom:
              secretKeyRef: {name: mmr-access, key: token}
        envFrom:
          - secretRef: {name: mmr-storage}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8080}
        livenessProbe:
          httpGet: {path: /v2/health/live, port: 8080}
          initialDelaySeconds: 60
        resources:
          requests: {cpu: "1", memory: 1Gi}
          limits: {cpu: "2", memory: 2Gi}
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
    volumes:
      - name: tmp
        emptyDir: {}
