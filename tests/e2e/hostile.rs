//! Names, files and links that are made to do harm.

use std::process::Stdio;

use crate::support::{Lab, is_root, spawn, text};

const VIEWS: [&str; 8] =
    ["top-down", "bottom-up", "flat", "modules", "source", "assembly", "threads", "timeline"];
const OUTPUTS: [&str; 5] = ["--text", "--csv", "--json", "--folded", "--flamegraph"];

#[test]
fn names_stay_text_in_every_view_and_output() {
    let lab = lab!();
    needs!("objcopy");
    lab.build("obey.c");
    lab.run(
        r#"name=$(printf '=1"<a>&\033[2J;\n\377b'); cp obey.c "$name.c"; cc -O2 -g "$name.c" -o app
           objcopy --redefine-sym "as_told=$name" app "$name"
           echo 100 | rec -- "./$name" || true"#,
    );
    let queries = VIEWS
        .iter()
        .flat_map(|view| OUTPUTS.map(|output| format!("--by process --lines --view {view} {output}")));
    for query in queries.chain(["--summary", "--summary --json", "--addresses"].map(str::to_owned)) {
        let output = lab.try_run(&format!("analyze {query}"));
        let (shown, said) =
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        assert!(output.status.success() && shown.contains("u{1b}[2J"), "{query}: {shown} {said}");
        assert!(!(shown.clone() + &said).contains(|c: char| c.is_control() && !c.is_whitespace()), "{query}");
        match query.rsplit(' ').next().unwrap() {
            "--json" => _ = serde_json::from_str::<serde_json::Value>(&shown).unwrap(),
            "--csv" => assert!(
                !["\n=", "\n\"=", ",=", ",\"="].iter().any(|formula| shown.contains(formula)),
                "{shown}"
            ),
            "--folded" => {
                assert!(shown.lines().all(|line| line.rsplit(' ').next().unwrap().parse::<u64>().is_ok()))
            }
            "--flamegraph" => {
                let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
                let image = roxmltree::Document::parse_with_options(&shown, options).unwrap();
                assert!(!image.descendants().any(|node| node.has_tag_name("a")), "{query}");
            }
            _ => {}
        }
    }
}

#[test]
fn a_closed_pipe_ends_every_output_quietly() {
    let lab = Lab::new();
    lab.run("seq 20000 | sed 's/.*/main;f& &/' >wide");
    let outputs = OUTPUTS.into_iter().chain(["--pack", "--pprof", "--firefox", "--summary"]);
    let others =
        ["analyze --man", "analyze --completions bash", "rec --man", "rec --completions zsh", "rec --list"];
    for script in outputs.map(|output| format!("analyze wide {output}")).chain(others.map(str::to_owned)) {
        let (_, writer) = std::io::pipe().unwrap();
        let output =
            spawn(lab.shell(&script).stdout(writer).stderr(Stdio::piped())).wait_with_output().unwrap();
        assert_eq!((output.status.code(), text(&output.stderr).as_str()), (Some(0), ""), "{script}");
    }
}

#[test]
fn a_file_that_would_cost_far_more_than_its_size_is_refused() {
    let lab = Lab::new();
    let frames = |count| format!("head -c {count} /dev/zero | tr '\\0' ';'");
    for (content, cause) in [
        ("yes \"$(printf %4000s)\" | head -c 200M".to_owned(), "times its size"),
        (format!("{}; echo a 1", frames(2_000_000)), "frames, which is the limit"),
        (
            format!("for root in a b c d; do printf $root; {}; echo a 1; done", frames(900_000)),
            "calling contexts",
        ),
    ] {
        let said = lab.fails(1, &format!("({content}) | gzip >bomb; analyze bomb"));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_fifo_in_place_of_a_binary_or_its_source_is_passed_over() {
    let lab = lab!();
    lab.build("bakery.c");
    lab.run("rec --store-size 0 -- ./app; rm bakery.c; mkfifo bakery.c app.debug app.dwp");
    assert!(lab.run("analyze --view source --text").contains("bakery.c:"));
    lab.run("rm app; mkfifo app");
    assert!(lab.warnings("").contains("app with build id"));
}

#[test]
fn an_output_that_cannot_be_finished_is_left_empty() {
    let lab = Lab::new();
    lab.run("seq 20000 | sed 's/.*/main;f& &/' >wide");
    assert!(
        lab.fails(1, "trap '' XFSZ; ulimit -f 8; analyze wide --folded -o part")
            .contains("cannot write part")
    );
    assert_eq!(lab.run("cat part"), "");
}

#[test]
fn under_sudo_the_trace_is_the_users_and_their_links_are_not_followed() {
    let mut lab = lab!();
    skip_unless!(is_root(), "only root can act as sudo does");
    lab.build("bakery.c");
    let sudo = "SUDO_UID=65534 SUDO_GID=65534 rec";
    lab.run("echo secret >secret; ln -s secret file; ln -s /dev/null device; ln -s absent out.trace; ln -s secret out.trace.old
             chown -h 65534 file device out.trace out.trace.old");
    for link in ["file", "device"] {
        assert!(lab.fails(125, &format!("{sudo} -o {link} -- true")).contains("symbolic link"));
    }
    lab.run(&format!("rm -rf cache; {sudo} -- ./app; rm app; test ! -e absent"));
    assert_eq!(lab.run("cat secret"), "secret\n");
    lab.drop_privileges();
    lab.folded("").assert_bakery();
}
