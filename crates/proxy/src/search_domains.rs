//! The machine's search domains. Without mounts a resolver such as Go's reads them, and tries a name with each appended.
//! The stub has an address for every name, so it must not give one to such a try.

use policy::Name;

pub(crate) struct SearchDomains {
    domains: Vec<String>,
    /// A name with fewer dots is tried with the domains first.
    min_dots: usize,
}

impl SearchDomains {
    pub(crate) fn of_machine() -> Self {
        let settings = std::fs::read("/etc/resolv.conf").unwrap_or_default();
        let mut found = Self { domains: Vec::new(), min_dots: 1 };
        for mut words in String::from_utf8_lossy(&settings).lines().map(str::split_whitespace) {
            match words.next() {
                Some("search" | "domain") => {
                    found.domains =
                        words.map(|domain| format!(".{}", domain.trim_matches('.').to_lowercase())).collect();
                }
                Some("options") => {
                    let dots = words.find_map(|option| option.strip_prefix("ndots:")?.parse().ok());
                    found.min_dots = dots.unwrap_or(found.min_dots);
                }
                _ => {}
            }
        }
        found
    }

    /// Whether the program meant `name` without its domain. Where both could be meant, the rules tell.
    pub(crate) fn were_appended(&self, name: &Name, has_rule: impl Fn(&Name) -> bool) -> bool {
        let mut meant = self.domains.iter().filter_map(|domain| Name::parse(name.as_str().strip_suffix(domain)?).ok());
        meant.any(|short| match short.as_str().matches('.').count() {
            dots if dots >= self.min_dots => false,
            dots => short.is_localhost() || has_rule(&short) || (dots > 0 && !has_rule(name)),
        })
    }
}
