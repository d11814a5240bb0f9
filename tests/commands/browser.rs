//! The console in headless Chromium. With `SCREENSHOTS` set to a folder, it leaves pictures there.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::{Pid, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::http::{Site, open_ports};
use crate::shell::{Shell, lines};
use crate::support::{COMBINED, Cluster, Process, Sandbox, Signal, wait_until};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,1180",
];
const HTML: &str = r#"<img src=x onerror="window.hit=1"><script>window.hit=1</script><b>bold</b>"#;

struct Browser {
    driver: Process,
    site: Site,
    session: String,
}

impl Browser {
    fn open(sandbox: &mut Sandbox) -> Self {
        let (site, mut command) = (Site::at(sandbox.address()), Command::new("chromedriver"));
        let driver = sandbox.spawn(
            "chromedriver",
            command.arg(format!("--port={}", site.address.port())).process_group(0),
        );
        let mut browser = Self { driver, site, session: String::new() };
        wait_until("the driver", || browser.site.try_json("/status").is_some());
        let profile = format!("--user-data-dir={}", sandbox.path("profile").display());
        let flags = Vec::from_iter(
            FLAGS
                .into_iter()
                .chain([&*profile])
                .chain(geteuid().is_root().then_some("--no-sandbox")),
        );
        let options = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": options } }));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let (status, reply) = self
            .site
            .ask("POST", &format!("/session{}{path}", self.session), &body.to_string())
            .unwrap();
        assert_eq!(status, 200, "{reply}");
        reply.parse::<Value>().unwrap()["value"].take()
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    fn await_text(&self, selector: &str, words: &str) {
        let expression = format!("document.querySelector({selector:?})?.textContent");
        wait_until(&format!("{words:?} in {selector}"), || {
            self.evaluate(&expression).as_str().is_some_and(|it| it.contains(words))
        });
    }

    fn picture(&self, name: &str) {
        if let Some(dir) = std::env::var_os("SCREENSHOTS") {
            let picture = self.site.json(&format!("/session{}/screenshot", self.session));
            fs::write(
                Path::new(&dir).join(name),
                BASE64_STANDARD.decode(picture["value"].as_str().unwrap()).unwrap(),
            )
            .unwrap();
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.site.ask("DELETE", &format!("/session{}", self.session), "");
        let _ = kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL);
    }
}

#[test]
#[ignore = "it needs chromium and chromedriver"]
fn the_page_follows_a_leaders_death_and_shows_html_as_text() {
    let mut cluster =
        Cluster::new(COMBINED, &["min.insync.replicas=2", "offsets.topic.num.partitions=1"]);
    let site = open_ports(&mut cluster).remove(0);
    cluster.start_all();
    cluster.client().await_brokers(3);
    cluster.client().create_topic(
        "events",
        &[&[3, 2, 1], &[1, 3, 2], &[2, 1, 3], &[3, 1, 2], &[1, 2, 3], &[2, 3, 1]],
        &[],
    );
    let shell = Shell::of(&cluster);
    shell.ok("topic create orders -p 12 -r 3");
    shell.ok("group reset <i>billing</i> -t events --to start -y");
    shell.feed("produce events -p 0 -k <u>key</u> -H <s>=</s>", HTML);

    let browser = Browser::open(&mut cluster.sandbox);
    browser.post("/url", json!({ "url": format!("http://{}/", site.address) }));
    browser.await_text("#verdict", "Healthy");
    browser.await_text(".partition .leader", "3 leader");
    for (selector, words) in [
        ("#records", HTML),
        ("#records", "<u>key</u>"),
        ("#records", "<s>=</s>"),
        ("#groups", "<i>billing</i>"),
    ] {
        browser.await_text(selector, words);
    }
    assert_eq!(
        browser.evaluate(
            "[document.querySelectorAll('main :is(img, script, b, i, u, s)').length, window.hit]"
        ),
        json!([0, null])
    );
    browser.picture("html.png");

    let mut written = 1;
    wait_until("the chart to show writes", || {
        shell.feed(
            "produce events -K :",
            lines(written..written + 100).replace('\n', ":{\"page\":\"/pricing\",\"visits\":1}\n"),
        );
        written += 100;
        browser.evaluate("document.querySelector('#chart-records polyline')?.points.length > 8")
            == true
    });
    assert!(
        !browser
            .evaluate("document.querySelector('#chart-records').textContent")
            .to_string()
            .contains("peak 0/s")
    );
    cluster.kill(3);
    shell.feed("produce events -p 0", "after the fail-over");
    browser.await_text(".partition .leader", "2 leader");
    browser.await_text(".partition .out", "3 out");
    browser.await_text("#verdict", "1 broker down");
    browser.await_text("#elections", "3 → 2");
    browser.await_text("#records", "after the fail-over");
    browser.picture("fail-over.png");

    browser.evaluate("document.querySelector('a[href=\"#orders\"]').click()");
    browser.await_text("#partitions", "#11");
    let foreign = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin + '/')).length";
    assert_eq!(browser.evaluate(foreign), 0);
    // A view may have been refused during the fail-over, which the page tells of by itself.
    let log = browser.post("/se/log", json!({ "type": "browser" }));
    assert!(log.as_array().unwrap().iter().all(|it| it["source"] == "network"), "{log}");
    cluster.kill(1);
    browser.await_text("#verdict", "does not answer");
}
