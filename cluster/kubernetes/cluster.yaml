# NOT RUN: the tests only check this file against Kubernetes' schemas. See docs/clusters.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: distkern}
data:
  DASK_DISTKERN__SCRATCH: /data/scratch
  DASK_DISTKERN__CHECKPOINTS: /data/checkpoints
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /tls/tls.key
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: distkern-data}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: distkern}
spec:
  podSelector:
    matchLabels: {app: distkern}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: distkern}
---
apiVersion: v1
kind: Service
metadata: {name: distkern-scheduler}
spec:
  selector: {app: distkern, role: scheduler}
  ports: [{name: tls, port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: distkern-scheduler}
spec:
  replicas: 1
  selector:
    matchLabels: {app: distkern, role: scheduler}
  template:
    metadata:
      labels: {app: distkern, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: scheduler
          image: distkern
          command:
            - dask
            - scheduler
            - --protocol=tls
            - --host=$(POD_IP)
            - --port=8786
            - --dashboard-address=127.0.0.1:8787
          envFrom: [configMapRef: {name: distkern}]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          resources: {limits: {cpu: "1", memory: 4Gi}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tls, secret: {secretName: distkern-tls, defaultMode: 0440}}
        - {name: data, persistentVolumeClaim: {claimName: distkern-data}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: distkern-worker}
spec:
  replicas: 8
  selector:
    matchLabels: {app: distkern, role: worker}
  template:
    metadata:
      labels: {app: distkern, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: worker
          image: distkern
          command:
            - dask
            - worker
            - tls://distkern-scheduler:8786
            - --host=$(POD_IP)
            - --dashboard-address=127.0.0.1:0
            - --nthreads=1
            - --memory-limit=2GiB
          envFrom: [configMapRef: {name: distkern}]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          resources: {limits: {cpu: "1", memory: 2Gi}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tls, secret: {secretName: distkern-tls, defaultMode: 0440}}
        - {name: data, persistentVolumeClaim: {claimName: distkern-data}}
---
# Scale this up with an image that has CuPy.
apiVersion: apps/v1
kind: Deployment
metadata: {name: distkern-gpu-worker}
spec:
  replicas: 0
  selector:
    matchLabels: {app: distkern, role: gpu-worker}
  template:
    metadata:
      labels: {app: distkern, role: gpu-worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: gpu-worker
          image: distkern
          command:
            - dask
            - worker
            - tls://distkern-scheduler:8786
            - --host=$(POD_IP)
            - --dashboard-address=127.0.0.1:0
            - --nthreads=2
            - --memory-limit=8GiB
          envFrom: [configMapRef: {name: distkern}]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          resources: {limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tls, secret: {secretName: distkern-tls, defaultMode: 0440}}
        - {name: data, persistentVolumeClaim: {claimName: distkern-data}}
