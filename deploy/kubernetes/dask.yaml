# Whoever reaches a scheduler can run code on it. Not every cluster enforces network policies, so it also needs TLS.
apiVersion: apps/v1
kind: Deployment
metadata: {name: scheduler}
spec:
  selector:
    matchLabels: {app: scheduler}
  template:
    metadata:
      labels: {app: scheduler, dask: member}
    spec:
      containers:
        - name: scheduler
          image: mmr-train
          command: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          envFrom:
            - configMapRef: {name: mmr-dask}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: mmr-dask-tls}
---
apiVersion: v1
kind: Service
metadata: {name: scheduler}
spec:
  selector: {app: scheduler}
  ports:
    - {port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 4
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker, dask: member}
    spec:
      containers:
        - name: worker
          image: mmr-train
          # Without --memory-limit, Dask divides the pod's memory by the node's cores.
          command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, 4GiB,
                    --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          envFrom:
            - configMapRef: {name: mmr-dask}
            - secretRef: {name: mmr-storage}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: mmr-dask-tls}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dask-members-only}
spec:
  podSelector:
    matchLabels: {dask: member}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask: member}
