//! `log` and `config check`, which need no cluster.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::shell::{Shell, column, lines};
use crate::support::{Cluster, Role, Sandbox};

const FIRST: &str = "00000000000000000000.log";

fn verify(status: i32, path: &Path) -> Value {
    Shell::default()
        .ends(status, &format!("log verify {} --json", path.display()), "")
        .parse()
        .unwrap()
}

#[test]
fn a_log_is_dumped_and_each_kind_of_damage_is_found() {
    let mut cluster = Cluster::start(&[Role::Combined], &[]);
    let (shell, dir) = (Shell::of(&cluster), cluster.data_dir(1).join("events-0"));
    shell.feed("produce events -z zstd -k \x1b", lines(0..3));
    shell.feed("produce events", "x".repeat(5000));
    shell.feed("produce events", lines(4..6));
    // It ends in reserved blocks while the node runs.
    assert_eq!(verify(0, &cluster.data_dir(1))["records"], 6);
    cluster.stop(1);

    let dumped = Shell::default().ok(&format!("log dump {} --records", dir.display()));
    assert!(
        dumped.contains("position=0 first_offset=0 last_offset=2 count=3")
            && dumped.contains("codec=zstd"),
        "{dumped}"
    );
    assert!(dumped.contains(" key=\\x1b value=2\n") && !dumped.contains('\x1b'), "{dumped}");
    let (file, whole) = (dir.join(FIRST), fs::read(dir.join(FIRST)).unwrap());
    let batches = Shell::default().ok(&format!("log dump {} --json", file.display()));
    let second = batches.lines().nth(1).unwrap().parse::<Value>().unwrap()["position"]
        .as_u64()
        .unwrap() as usize;

    for (at, byte, words) in [
        (100, 1, "checksum"),
        (7, 9, "starts at offset"),
        (8, 0x7f, "cut short"),
        (16, 9, "format version"),
    ] {
        let mut damaged = whole.clone();
        damaged[second + at] = byte;
        fs::write(&file, damaged).unwrap();
        let found = verify(3, &dir);
        assert_eq!(
            (column(&found["problems"], "position"), &found["records"]),
            (json!([second]), &json!(5)),
            "{found}"
        );
        assert!(found["problems"][0]["problem"].as_str().unwrap().contains(words), "{found}");
        assert!(
            Shell::default()
                .ends(3, &format!("log dump {}", dir.display()), "")
                .contains("first_offset=4")
        );
    }
    fs::write(&file, &whole[..second]).unwrap();
    fs::write(dir.join("00000000000000000006.log"), "").unwrap();
    assert!(verify(3, &dir).to_string().contains("offsets 3 to 5 are missing"));
    // What lies beyond the next segment's name has been cut.
    fs::write(&file, [&whole[..], b"cut"].concat()).unwrap();
    verify(0, &file);
    Shell::default().fails(
        &format!("log verify {}", cluster.sandbox.path("logs").display()),
        &["holds no segment"],
    );
}

#[test]
fn the_stored_samples_are_sound() {
    for format in ["format-1", "format-2"] {
        let samples =
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(format))
                .unwrap();
        let dirs = Vec::from_iter(
            samples.map(|it| it.unwrap().path()).filter(|it| it.join("identity").exists()),
        );
        assert!(
            !dirs.is_empty() && dirs.iter().all(|dir| verify(0, dir)["records"].as_u64() > Some(0))
        );
    }
}

#[test]
fn each_key_of_a_file_gets_its_verdict() {
    let sandbox = Sandbox::new();
    let file = sandbox.path("server.properties");
    let check = |status, text: &str| {
        fs::write(&file, text).unwrap();
        let line = format!("config check {} --json", file.display());
        Shell::default().ends(status, &line, "").parse::<Value>().unwrap()
    };
    let usual = "num.partitions=2\nnum.partitions=3\nnum.io.threads=8\nnum.partition=1\nssl.keystore.location=x\n";
    let found = check(0, usual);
    assert_eq!(
        column(&found["keys"], "status"),
        json!(["no effect", "used", "no effect", "unknown", "no effect"])
    );
    assert!(found["keys"][3]["note"].as_str().unwrap().contains("num.partitions"));

    let found = check(3, "zookeeper.connect=zk:2181\nlog.retention.ms=soon\nnode.id=1\n");
    assert_eq!(column(&found["keys"], "status"), json!(["refused", "refused", "used"]));
    let found = check(3, "node.id=1\nconsole.enable=true\n");
    assert!(found["problem"].as_str().unwrap().contains("http.listen is not set"), "{found}");
    let found = check(
        3,
        "http.listen=127.0.0.1:0\nhttp.tls.enable=true\nssl.keystore.location=missing.pem\n",
    );
    assert_eq!(column(&found["keys"], "status"), json!(["used", "used", "refused"]));
}
