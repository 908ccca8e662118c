# Apply this first. It needs a network plugin that enforces NetworkPolicy.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    # A pod on the host's network would be outside every policy.
    pod-security.kubernetes.io/enforce: restricted
---
# Every pod here, whatever its labels, reaches the doors and nothing else: not even DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: only-the-door, namespace: agents }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector: { matchLabels: { app.kubernetes.io/name: doorward } }
      ports:
        - { protocol: TCP, port: 1080 }
        - { protocol: TCP, port: 3128 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: door, namespace: agents }
spec:
  podSelector: { matchLabels: { app.kubernetes.io/name: doorward } }
  policyTypes: [Ingress, Egress]
  egress: [{}]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - { protocol: TCP, port: 1080 }
        - { protocol: TCP, port: 3128 }
    # The namespaces of the orchestrator and of Prometheus.
    - from:
        - namespaceSelector: { matchLabels: { doorward-routes: allowed } }
      ports:
        - { protocol: TCP, port: 9090 }
