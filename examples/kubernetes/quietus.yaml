# One sidecar with one ledger. docs/operating/containers.md says how to make the Secret `quietus`.
# This file is checked against Kubernetes's schemas, and has not been run on a cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: quietus
data:
  quietus.toml: |
    ledger = "/data/ledger"

    [stores.main]
    kind = "mem0-platform"
    url = "https://api.mem0.ai"
    api_key_env = "MEM0_API_KEY"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: quietus-ledger
spec:
  accessModes: [ReadWriteOncePod]  # A block volume: the ledger's locks do not hold over NFS.
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quietus
spec:
  replicas: 1  # A second ledger would not know the first one's fences. For more, see replicas.yaml.
  strategy:
    type: Recreate
  selector:
    matchLabels: {app: quietus}
  template:
    metadata:
      labels: {app: quietus}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 360  # Above --upstream-timeout, so that a slow write can end.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: quietus
          image: quietus:0.1.0  # Build the Dockerfile, and name your registry here.
          args: [serve, --host, 0.0.0.0, --workers, "2"]
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: QUIETUS_CONFIG, value: /etc/quietus/quietus.toml}
            - {name: QUIETUS_SIGNING_KEY_FILE, value: /keys/signing.key}
            - {name: QUIETUS_ROOT_KEY_FILE, value: /keys/root.key}
            - name: QUIETUS_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: quietus, key: admin-token}
            - name: MEM0_API_KEY
              valueFrom:
                secretKeyRef: {name: quietus, key: mem0-api-key}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v1/wrap/ready, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: ledger, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: config, mountPath: /etc/quietus, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: ledger
          persistentVolumeClaim: {claimName: quietus-ledger}
        - name: keys
          secret:
            secretName: quietus
            defaultMode: 0440
            items:
              - {key: signing.key, path: signing.key}
              - {key: root.key, path: root.key}
        - name: config
          configMap: {name: quietus}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: quietus
spec:
  selector: {app: quietus}
  ports:
    - {name: http, port: 8000, targetPort: http}
