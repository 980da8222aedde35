# Several replicas with one ledger on PostgreSQL. docs/operating/containers.md says how to make the Secret `quietus`.
# This file is checked against Kubernetes's schemas, and has not been run on a cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: quietus
data:
  quietus.toml: |
    [stores.main]
    kind = "mem0-platform"
    url = "https://api.mem0.ai"
    api_key_env = "MEM0_API_KEY"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quietus
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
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
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: quietus
          image: quietus:0.1.0  # Build the Dockerfile, and name your registry here.
          args: [serve, --host, 0.0.0.0]
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: QUIETUS_CONFIG, value: /etc/quietus/quietus.toml}
            - {name: QUIETUS_SIGNING_KEY_FILE, value: /keys/signing.key}
            - {name: QUIETUS_ROOT_KEY_FILE, value: /keys/root.key}
            - name: QUIETUS_LEDGER
              valueFrom:
                secretKeyRef: {name: quietus, key: ledger}
            - name: QUIETUS_EXPECT_KEY
              valueFrom:
                secretKeyRef: {name: quietus, key: verifier-key}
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
          readinessProbe:  # Not /v1/wrap/ready: reads must go on while the ledger is down.
            httpGet: {path: /healthz, port: http}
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
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: config, mountPath: /etc/quietus, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quietus
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: quietus}
---
# Your own application, if it calls wrap() on the Mem0 library. Its pods share one vector store.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 4
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60  # Time to purge the history. Exit normally on SIGTERM.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: agent:1.0.0  # One process in each container.
          env:
            - {name: QUIETUS_EPHEMERAL, value: "1"}
            - {name: MEM0_DIR, value: /tmp/mem0}  # On no volume, so the history goes with the container.
            - {name: QUIETUS_SIGNING_KEY_FILE, value: /keys/signing.key}
            - {name: QUIETUS_ROOT_KEY_FILE, value: /keys/root.key}
            - name: QUIETUS_LEDGER
              valueFrom:
                secretKeyRef: {name: quietus, key: ledger}
            - name: QUIETUS_EXPECT_KEY
              valueFrom:
                secretKeyRef: {name: quietus, key: verifier-key}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret:
            secretName: quietus
            defaultMode: 0440
            items:
              - {key: signing.key, path: signing.key}
              - {key: root.key, path: root.key}
