# What an orchestrator starts once it has pushed the run `job-1`, and put its token in the secret `job-1`.
# The ConfigMap `doorward-trust` holds the system's authorities and the daemon's, as `trust.pem`.
apiVersion: v1
kind: Pod
metadata: { name: job-1, namespace: agents }
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: agent
      image: buildpack-deps:bookworm-curl
      command: [curl, "https://example.com"]
      env:
        - name: RUN_TOKEN
          valueFrom: { secretKeyRef: { name: job-1, key: token } }
        # There is no DNS, so the door is named by the address that Kubernetes gives every pod.
        - { name: https_proxy, value: "http://job-1:$(RUN_TOKEN)@$(DOOR_SERVICE_HOST):3128" }
        - { name: http_proxy, value: $(https_proxy) }
        - { name: SSL_CERT_FILE, value: /etc/doorward/trust.pem }
        - { name: CURL_CA_BUNDLE, value: /etc/doorward/trust.pem }
        - { name: NODE_EXTRA_CA_CERTS, value: /etc/doorward/trust.pem }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: trust, mountPath: /etc/doorward, readOnly: true }
  volumes:
    - { name: trust, configMap: { name: doorward-trust } }
