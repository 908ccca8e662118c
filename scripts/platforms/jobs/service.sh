# shellcheck shell=bash
# The systemd unit, installed as the manual says.

token=dummy-token-of-the-routes
useradd --system doorward
install -D -m 600 /dev/stdin /etc/doorward/secrets.env <<< "DOORWARD_API_TOKEN=$token"
echo 'network.allow_private = ["localhost:8080"]' > /etc/doorward/policy.toml
cp /job/doorward.service /etc/systemd/system
mkdir /job/www && echo hello > /job/www/index.html && busybox httpd -p 127.0.0.1:8080 -h /job/www

check "it starts" 0 "" systemctl enable --now doorward
login=job:$(curl -s -H "Authorization: Bearer $token" -X PUT --json '{"policy": {}}' 127.0.0.1:9090/v1/runs/job | jq -r .token)
through() {
  curl -si --proxy "http://$login@127.0.0.1:3128" "$1"
}
check "an allowed host is reached" 0 hello through http://localhost:8080/
check "another is refused" 0 not-listed through http://unlisted.test/
check "ps shows the run" 0 " job " sudo -u doorward DOORWARD_HOME=/var/lib/doorward doorward ps
check "it restarts" 0 "" systemctl restart doorward
check "the run goes on" 0 hello through http://localhost:8080/
check "it stops" 0 "" systemctl stop doorward
check "it stopped cleanly" 0 "Result=success" systemctl show --property Result doorward
((${failures:?} == 0)) || journalctl --no-pager --unit doorward
