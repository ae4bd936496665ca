//! Debug files come from a debuginfod server, here one of the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::{Folded, Lab, text};

enum Answer {
    File(&'static str),
    NotFound,
    Silence,
}

/// Answers one path as it is told, and has nothing else.
struct Server {
    url: String,
    requests: Arc<AtomicUsize>,
}

impl Server {
    fn start(lab: &Lab, kind: &str, answer: Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (wanted, requests) = (format!("GET /buildid/{BUILD_ID}/{kind} "), server.requests.clone());
        let folder = lab.path(".");
        std::thread::spawn(move || {
            let mut held = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                requests.fetch_add(head.starts_with(&wanted).into(), Ordering::SeqCst);
                let (status, body) = match answer {
                    Answer::Silence => {
                        held.push(stream);
                        continue;
                    }
                    Answer::File(name) if head.starts_with(&wanted) => {
                        ("200 OK", fs::read(folder.join(name)).unwrap())
                    }
                    _ => ("404 Not Found", Vec::new()),
                };
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        server
    }

    /// The profile, and the warnings.
    fn analyze(&self, lab: &Lab, options: &str) -> (Folded, String) {
        let output = lab.try_run(&format!(
            "unset DEBUGINFOD_CACHE_PATH; NO_PROXY=127.0.0.1 DEBUGINFOD_URLS={} analyze --folded {options}",
            self.url
        ));
        assert!(output.status.success(), "{}", text(&output.stderr));
        (Folded::parse(&text(&output.stdout)), text(&output.stderr))
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

const BUILD_ID: &str = "00112233445566778899aabbccddeeff00112233";

/// Records a stripped `app`, of which `full` is the original.
fn record(lab: &Lab) {
    lab.compile("cc", "chain.c", &format!("-g -Wl,--build-id=0x{BUILD_ID} -o full"));
    lab.run("strip full -o app; rec --store-size 0 -- ./app");
}

fn is_fetched_once(kind: &str, then: &str) {
    needs!("strip");
    let lab = lab!();
    record(&lab);
    lab.run(then);
    let server = Server::start(&lab, kind, Answer::File("full"));
    for _ in 0..2 {
        server.analyze(&lab, "").0.assert_chain();
        assert_eq!(server.requests(), 1);
    }
}

cases! { is_fetched_once:
    a_debug_file_is_fetched_once("debuginfo", "true");
    a_missing_binary_is_fetched_once("executable", "rm app");
}

#[test]
fn a_miss_is_no_failure_and_is_remembered() {
    needs!("strip");
    let lab = lab!();
    record(&lab);
    let server = Server::start(&lab, "debuginfo", Answer::NotFound);
    for _ in 0..2 {
        let (profile, warnings) = server.analyze(&lab, "");
        assert!(profile.ms(r";app\+0x") > 0.0 && !warnings.contains("debuginfod"), "{warnings}");
        assert_eq!(server.requests(), 1);
    }
}

#[test]
fn the_wrong_file_is_reported_and_neither_used_nor_kept() {
    needs!("strip");
    let lab = lab!();
    record(&lab);
    lab.compile("cc", "chain.c", "-g -Wl,--build-id -Dleaf=impostor -o other");
    let (profile, warnings) = Server::start(&lab, "debuginfo", Answer::File("other")).analyze(&lab, "");
    profile.assert_never("impostor");
    assert!(warnings.contains("wrong file for app"), "{warnings}");
    Server::start(&lab, "debuginfo", Answer::File("full")).analyze(&lab, "").0.assert_chain();
}

#[test]
fn a_silent_server_is_given_up_at_the_limit() {
    needs!("strip");
    let lab = lab!();
    record(&lab);
    let server = Server::start(&lab, "debuginfo", Answer::Silence);
    let (profile, warnings) = server.analyze(&lab, "--debuginfod-limit 300ms");
    assert!(profile.ms(r";app\+0x") > 0.0);
    assert!(warnings.contains(&server.url) && warnings.contains("timeout: global"), "{warnings}");
}
