use super::*;

#[test]
fn the_manifest_is_measured_when_its_page_is_opened_and_again_on_request() {
    lab(|_, user| {
        // Here no trial can run, so this is quick, and the page must not claim more than that.
        user.enter_container();
        let console = Console::open(user);
        assert!(console.get("").text.contains(r#"href="/console/protection""#));
        let page = console.comes_to_say("/protection", "invariants hold");
        let manifest = crate::prove::manifest(user, 0, "");
        page.says(200, &["0/10 invariants hold", &manifest.kernel, "0 Denied before execution", "stock container"]);
        for row in &manifest.rows {
            page.says(200, &[&format!("{} {}", row.claim, row.id)]);
        }
        console.post("/protection", "-d x").says(200, &["Measuring again"]);
        console.comes_to_say("/protection", "Measure again");
        assert_eq!(Page::fetch(user, &format!("{ORIGIN}/console/protection")).status, 401);
    });
}

#[test]
fn the_page_leads_with_what_is_stopped_what_is_not_and_what_to_do() {
    lab(|_, user| {
        let mut contained = user.clone();
        contained.enter_container();
        let (_console, link) = start(&contained);
        let browser = browser::Browser::open(user, &link);
        browser.press("p");
        browser.sees("#verdict", "nothing is known");
        let titles = browser.texts("main h2");
        assert_eq!(titles[..3], ["What this machine stops", "What it does not", "What to do"]);
        browser.sees("#advice", "doorward doctor");
        let shown = "[...document.querySelectorAll('.trial')].filter(it => it.checkVisibility()).length";
        assert_eq!(browser.value(shown), 0);
        browser.click("[id^=area-] > summary");
        browser.awaits(&format!("{shown} > 0"));
        super::looks::is_usable(&browser, "protection");
    });
}
