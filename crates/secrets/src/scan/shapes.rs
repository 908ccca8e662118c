//! Well-known kinds of key, by how they begin and what follows.

pub(super) struct Shape {
    pub name: &'static str,
    /// The longest that fits comes first. Each has at least three bytes.
    pub prefixes: &'static [&'static str],
    /// What may follow the prefix.
    pub body: fn(u8) -> bool,
    pub min_length: usize,
    pub max_length: usize,
}

fn alphanumeric(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

fn hex(byte: u8) -> bool {
    byte.is_ascii_hexdigit()
}

fn base32(byte: u8) -> bool {
    matches!(byte, b'A'..=b'Z' | b'0'..=b'9')
}

fn base64(byte: u8) -> bool {
    alphanumeric(byte) || b"+/=".contains(&byte)
}

fn token(byte: u8) -> bool {
    alphanumeric(byte) || b"_-".contains(&byte)
}

fn dotted(byte: u8) -> bool {
    token(byte) || byte == b'.'
}

fn path(byte: u8) -> bool {
    token(byte) || byte == b'/'
}

/// Lines of base64, also as JSON and forms escape them.
fn armoured(byte: u8) -> bool {
    base64(byte) || b"\r\n \t\\%".contains(&byte)
}

const fn shape(
    name: &'static str,
    prefixes: &'static [&'static str],
    body: fn(u8) -> bool,
    min_length: usize,
    max_length: usize,
) -> Shape {
    Shape { name, prefixes, body, min_length, max_length }
}

/// Where two could match, the more specific comes first.
pub(super) const SHAPES: &[Shape] = &[
    shape(
        "anthropic-key",
        &["sk-ant-api03-", "sk-ant-admin01-", "sk-ant-oat01-", "sk-ant-ort01-", "sk-ant-"],
        token,
        32,
        200,
    ),
    shape("openrouter-key", &["sk-or-v1-"], hex, 64, 64),
    shape("openai-key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], token, 40, 250),
    shape("openai-key", &["sk-"], alphanumeric, 32, 64),
    shape("aws-access-key-id", &["AKIA", "ASIA"], base32, 16, 16),
    shape("aws-bedrock-key", &["ABSKQmVkcm9ja"], base64, 90, 300),
    shape("google-api-key", &["AIza"], token, 35, 35),
    shape("google-oauth-secret", &["GOCSPX-"], token, 28, 28),
    shape("google-access-token", &["ya29."], dotted, 40, 2048),
    shape("azure-storage-key", &["AccountKey="], base64, 86, 88),
    shape("github-token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], alphanumeric, 36, 255),
    shape("github-fine-grained-token", &["github_pat_"], token, 60, 255),
    shape("gitlab-token", &["glpat-", "glrt-", "gldt-", "glptt-"], dotted, 20, 300),
    shape("slack-token", &["xoxb-", "xoxp-", "xoxa-", "xoxe-", "xapp-"], token, 24, 250),
    shape("slack-webhook", &["hooks.slack.com/services/"], path, 40, 80),
    shape("discord-webhook", &["discord.com/api/webhooks/"], path, 60, 120),
    shape("stripe-key", &["sk_live_", "rk_live_", "sk_test_", "rk_test_"], alphanumeric, 24, 250),
    shape("stripe-webhook-secret", &["whsec_"], base64, 32, 100),
    shape("npm-token", &["npm_"], alphanumeric, 36, 36),
    shape("pypi-token", &["pypi-AgE"], token, 50, 1000),
    shape("rubygems-key", &["rubygems_"], hex, 48, 48),
    shape("docker-token", &["dckr_pat_", "dckr_oat_"], token, 27, 64),
    shape("huggingface-token", &["hf_"], alphanumeric, 34, 40),
    shape("groq-key", &["gsk_"], alphanumeric, 52, 52),
    shape("xai-key", &["xai-"], alphanumeric, 80, 80),
    shape("perplexity-key", &["pplx-"], alphanumeric, 48, 48),
    shape("replicate-token", &["r8_"], alphanumeric, 37, 37),
    shape("sendgrid-key", &["SG."], dotted, 66, 66),
    shape("digitalocean-token", &["dop_v1_", "doo_v1_", "dor_v1_"], hex, 64, 64),
    shape("shopify-token", &["shpat_", "shpca_", "shppa_", "shpss_"], hex, 32, 32),
    shape("databricks-token", &["dapi"], hex, 32, 32),
    shape("vault-token", &["hvs.", "hvb."], token, 24, 300),
    shape("doppler-token", &["dp.pt.", "dp.st."], dotted, 40, 90),
    shape("linear-key", &["lin_api_"], alphanumeric, 40, 40),
    shape("atlassian-token", &["ATATT3"], token, 100, 250),
    shape("grafana-token", &["glsa_"], token, 41, 41),
    shape("tailscale-key", &["tskey-"], token, 30, 120),
    shape("age-key", &["AGE-SECRET-KEY-1"], base32, 58, 58),
    shape("json-web-token", &["eyJhbGciOi", "eyJ0eXAiOi"], dotted, 60, 8192),
    shape(
        "private-key",
        &["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "PRIVATE+KEY-----", "PRIVATE%20KEY-----"],
        armoured,
        64,
        8192,
    ),
];
