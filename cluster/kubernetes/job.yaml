# NOT RUN: the tests only check this file against Kubernetes' schemas. See docs/clusters.md.
# A client that is evicted starts again, and continues from its checkpoints on the shared volume.
apiVersion: batch/v1
kind: Job
metadata: {name: distkern-kde}
spec:
  backoffLimit: 6
  template:
    metadata:
      labels: {app: distkern, role: client}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: client
          image: distkern
          command:
            - distkern
            - kde
            - /data/points.zarr
            - --out=/data/scores.zarr
            - --scheduler=tls://distkern-scheduler:8786
          envFrom: [configMapRef: {name: distkern}]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          resources: {limits: {cpu: "1", memory: 4Gi}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tls, secret: {secretName: distkern-tls, defaultMode: 0440}}
        - {name: data, persistentVolumeClaim: {claimName: distkern-data}}
