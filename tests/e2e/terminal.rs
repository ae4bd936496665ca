//! The two commands in a real terminal, which tmux provides.

use crate::support::{Lab, eventually};

/// An interactive shell in a terminal of 80 by 24.
struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    fn open(lab: &'a Lab) -> Self {
        let terminal = Self(lab);
        terminal.tmux("new-session -d -x 80 -y 24 \"PATH='$PATH' PS1=READY: ENV= sh -i\"");
        terminal.shows("READY:");
        terminal
    }

    fn tmux(&self, arguments: &str) -> String {
        self.0.run(&format!("tmux -u -S socket -f /dev/null {arguments}"))
    }

    fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    fn shows(&self, text: &str) -> String {
        eventually(text, || Some(self.tmux("capture-pane -p")).filter(|screen| screen.contains(text)))
    }

    fn leaves_full_screen(&self) {
        eventually("the ordinary screen", || {
            (self.tmux("display-message -p '#{alternate_on}'") == "0\n").then_some(())
        });
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.try_run("tmux -S socket kill-server");
    }
}

#[test]
fn the_browser_opens_on_the_hot_path_and_gives_the_terminal_back() {
    let lab = lab!();
    needs!("tmux");
    lab.build("bakery.c");
    lab.run("rec -- ./app");
    let terminal = Terminal::open(&lab);
    terminal.press("analyze Enter");
    let screen = terminal.shows("q quit");
    assert!(["knead", "mix", "complete stacks"].iter().all(|text| screen.contains(text)), "{screen}");
    terminal.press("C-z");
    terminal.leaves_full_screen();
    terminal.shows("Stopped");
    terminal.press("fg Enter");
    terminal.shows("knead");
    terminal.press("q");
    terminal.leaves_full_screen();
    terminal.press("'echo status=$?; analyze --flamegraph' Enter");
    assert!(terminal.shows("wrote flamegraph.svg").contains("status=0"));
    assert!(lab.run("cat flamegraph.svg").contains("knead"));
}

#[test]
fn a_signal_ends_the_browser_with_the_terminal_in_order() {
    let lab = lab!();
    needs!("tmux");
    lab.run("rec -- true");
    let terminal = Terminal::open(&lab);
    terminal.press(
        r#""stty -g >before; sh -c 'echo \$\$ >pid; exec analyze'; stty -g >after; echo over\$?" Enter"#,
    );
    terminal.shows("q quit");
    lab.run("kill $(cat pid)");
    terminal.shows("over0");
    assert_eq!(terminal.tmux("display-message -p '#{alternate_on}#{mouse_any_flag}#{cursor_flag}'"), "001\n");
    lab.run("cmp before after");
}

#[test]
fn ctrl_c_reaches_a_command_that_has_left_the_job() {
    let lab = lab!();
    needs!("tmux", "timeout");
    let terminal = Terminal::open(&lab);
    terminal.press(r#""rec -- timeout 600 sh -c 'echo UP\$?; exec sleep 600'" Enter"#);
    terminal.shows("UP0");
    terminal.press("C-c");
    terminal.shows("analyze out.trace");
    assert_eq!(lab.summary()["exit_status"], 130);
}

#[test]
fn ctrl_c_ends_the_command_and_completes_the_trace() {
    let lab = lab!();
    needs!("tmux");
    lab.build("obey.c");
    let terminal = Terminal::open(&lab);
    terminal.press("'rec -- ./app' Enter +200 Enter");
    terminal.shows("200\n200");
    terminal.press("C-c");
    terminal.shows("analyze out.trace");
    lab.folded("").assert_ms(";main;as_told;", 200.0);
    assert_eq!(lab.summary()["exit_status"], 130);
}
