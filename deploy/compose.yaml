# The agent's only network has no way out but the door. docs/deploy.md has the commands.
services:
  door:
    image: doorward
    build: { context: .., dockerfile: deploy/Dockerfile }
    # The doors are on the agent's network, and the routes are not.
    command: [serve, --socks, "172.30.1.2:1080", --http, "172.30.1.2:3128", --api, "172.30.0.2:9090", --drain, 25s]
    environment:
      DOORWARD_API_TOKEN: ${DOORWARD_API_TOKEN:?set it, as from openssl rand -hex 32}
    networks:
      outside: { ipv4_address: 172.30.0.2 }
      inside: { ipv4_address: 172.30.1.2 }
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["state:/var/lib/doorward"]
    sysctls: { net.ipv4.ip_forward: 0 }
    ulimits: { nofile: 65536 }
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 45s

  agent:
    image: ${AGENT_IMAGE:-buildpack-deps:bookworm-curl}
    profiles: [agent]
    networks: [inside]
    # Nothing listens there, so no lookup leaves. The door resolves.
    dns: [127.0.0.1]
    environment:
      http_proxy: &door http://${RUN_NAME:-}:${RUN_TOKEN:-}@172.30.1.2:3128
      https_proxy: *door
      HTTP_PROXY: *door
      HTTPS_PROXY: *door
      SSL_CERT_FILE: &trust /etc/doorward/trust.pem
      CURL_CA_BUNDLE: *trust
      REQUESTS_CA_BUNDLE: *trust
      NODE_EXTRA_CA_CERTS: *trust
      NODE_USE_ENV_PROXY: "1"
    volumes: ["./trust.pem:/etc/doorward/trust.pem:ro"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  outside:
    ipam: { config: [{ subnet: 172.30.0.0/24 }] }
  inside:
    internal: true
    driver_opts:
      # Or the host itself has an address there, and its services can be reached.
      com.docker.network.bridge.inhibit_ipv4: "true"
    ipam: { config: [{ subnet: 172.30.1.0/24, ip_range: 172.30.1.128/25 }] }

volumes:
  state:
