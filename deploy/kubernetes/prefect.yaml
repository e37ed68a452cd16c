apiVersion: apps/v1
kind: Deployment
metadata: {name: prefect}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect}
  template:
    metadata:
      labels: {app: prefect}
    spec:
      containers:
        - name: prefect
          image: mmr-train
          command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          env:
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: mmr-access, key: prefect}
            - {name: PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE, value: prefect.server.concurrency.lease_storage.filesystem}
            - {name: PREFECT_UI_API_URL, value: /api}
          readinessProbe:
            httpGet: {path: /api/health, port: 4200}
          volumeMounts:
            - {name: home, mountPath: /home/mmr}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: prefect}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: prefect}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata: {name: prefect}
spec:
  selector: {app: prefect}
  ports:
    - {port: 4200}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: schedule}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: schedule}
  template:
    metadata:
      labels: {app: schedule, dask: member}
    spec:
      containers:
        - name: schedule
          image: mmr-train
          command: [mmr, schedule, /app/flows/jobs/gate.toml, --cron, "0 2 * * *", --timezone, UTC, --scheduler, "tls://scheduler:8786"]
          env:
            - {name: PREFECT_API_URL, value: "http://prefect:4200/api"}
            - name: PREFECT_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: mmr-access, key: prefect}
          envFrom:
            - configMapRef: {name: mmr-dask}
            - secretRef: {name: mmr-storage}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: mmr-dask-tls}
