//! The console's routes on an open cluster.

use serde_json::json;

use crate::http::{Site, open_ports};
use crate::shell::{Shell, column, lines};
use crate::support::{COMBINED, Cluster, Role, wait_for};

#[test]
fn it_shows_replicas_groups_records_and_why_a_leader_changed() {
    let mut cluster = Cluster::new(COMBINED, &["offsets.topic.num.partitions=1"]);
    let site = open_ports(&mut cluster).remove(0);
    cluster.start_all();
    cluster.client().await_brokers(3);
    let shell = Shell::of(&cluster);
    cluster.client().create_topic("events", &[&[3, 2, 1]], &[]);
    shell.feed("produce events", lines(0..40));
    shell.ok("group reset billing -t events --to 15 -y");

    let await_json = |path| wait_for(path, || site.try_json(path));
    let partition = await_json("/api/topic?name=events")["partitions"][0].clone();
    assert_eq!(
        (column(&partition["replicas"], "end"), &partition["watermark"]),
        (json!([40, 40, 40]), &json!(40))
    );
    assert_eq!(column(&await_json("/api/groups")["groups"], "lag"), json!([25]));
    assert_eq!(
        column(&await_json("/api/records?topic=events")["records"], "offset"),
        json!(Vec::from_iter(15..40))
    );
    assert_eq!(
        column(&await_json("/api/records?topic=events&offset=38")["records"], "value"),
        json!(["38", "39"])
    );
    assert!(await_json("/api/records?topic=events&known_end=40")["records"].is_null());
    for (path, status) in [
        ("topic?name=missing", 404),
        ("topic", 400),
        ("records?topic=events&partition=1", 400),
        ("records?topic=events&offset=x", 400),
    ] {
        assert_eq!(site.get(&format!("/api/{path}")).0, status, "{path}");
    }
    assert_eq!(Site { host: "rebound.example".into(), ..site.clone() }.get("/api/groups").0, 403);

    cluster.kill(3);
    let election = wait_for("the election", || {
        site.try_json("/api/cluster")?["elections"]
            .as_array()?
            .iter()
            .find(|it| it["topic"] == "events")
            .cloned()
    });
    assert_eq!(
        [&election["previous"], &election["leader"], &election["kind"]],
        [&json!(3), &json!(2), &json!("isr")]
    );
    assert!(election["cause"].as_str().unwrap().contains("broker 3"), "{election}");
}

#[test]
fn it_is_off_unless_asked_for() {
    let mut cluster = Cluster::new(&[Role::Combined], &[]);
    let site = Site::at(cluster.sandbox.address());
    cluster.configure(&[format!("http.listen={}", site.address)]);
    cluster.start_all();
    assert_eq!(["/metrics", "/", "/api/cluster"].map(|path| site.get(path).0), [200, 404, 404]);
}
