# It needs two secrets: `doorward`, with DOORWARD_API_TOKEN, DOORWARD_STORE_KEY and DOORWARD_DATABASE_URL,
# and `doorward-tls`, with the routes' certificate.
apiVersion: v1
kind: ConfigMap
metadata: { name: doorward, namespace: agents }
data:
  # The baseline of every run.
  policy.toml: |
    version = 1
    limits.idle = "24h"
  # What no push can go beyond.
  ceiling.toml: |
    version = 1
    mode = "enforce"
    limits.connections = 1024
---
apiVersion: v1
kind: Service
metadata: { name: door, namespace: agents }
spec:
  selector: { app.kubernetes.io/name: doorward }
  ports:
    - { name: socks, port: 1080 }
    - { name: http, port: 3128 }
    - { name: routes, port: 9090 }
---
# Each node keeps its disk, which holds what it has not yet copied into the database.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: doorward, namespace: agents }
spec:
  replicas: 2
  serviceName: door
  podManagementPolicy: Parallel
  selector: { matchLabels: { app.kubernetes.io/name: doorward } }
  template:
    metadata:
      labels: { app.kubernetes.io/name: doorward }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Or each start would open the signing key to the group, which doorward refuses.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: doorward
          image: doorward
          args:
            - serve
            - --socks=0.0.0.0:1080
            - --http=0.0.0.0:3128
            - --api=0.0.0.0:9090
            - --tls-cert=/run/tls/tls.crt
            - --tls-key=/run/tls/tls.key
            - --drain=25s
          envFrom:
            - secretRef: { name: doorward }
          ports:
            - { name: socks, containerPort: 1080 }
            - { name: http, containerPort: 3128 }
            - { name: routes, containerPort: 9090 }
          readinessProbe:
            httpGet: { path: /healthz, port: routes, scheme: HTTPS }
            periodSeconds: 2
          # Not /healthz: a node that has lost its database must live on, to catch up.
          livenessProbe:
            tcpSocket: { port: routes }
            initialDelaySeconds: 10
          lifecycle:
            # Until the Service has stopped sending clients.
            preStop: { exec: { command: [sleep, "5"] } }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/doorward }
            - { name: settings, mountPath: /etc/doorward, readOnly: true }
            - { name: tls, mountPath: /run/tls, readOnly: true }
      volumes:
        - { name: settings, configMap: { name: doorward } }
        - { name: tls, secret: { secretName: doorward-tls } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 10Gi } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: doorward, namespace: agents }
spec:
  minAvailable: 1
  selector: { matchLabels: { app.kubernetes.io/name: doorward } }
