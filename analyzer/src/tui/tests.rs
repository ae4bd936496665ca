//! Keys and screens, without a terminal.

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::style::Color;

use super::app::App;
use super::keys::BINDINGS;
use crate::profile::Profile;
use crate::sources::Sources;
use crate::views::Query;
use crate::views::testing::{profile, threaded};

const SOURCE: &str =
    "void mix(void) {\n\tstir();\n\tfold();\n}\nint main(void) {\n\tknead();\n\twhisk();\n}\n";
const LONG: &str =
    "std::vector<Egg, std::allocator<Egg> >::crack(Egg const&, Bowl*, unsigned long, char const*) const";

fn kitchen() -> Profile {
    let main = [
        ("_start/__libc_start_main/__libc_start_call_main/main:6/knead/mix:2", 300),
        ("_start/__libc_start_main/__libc_start_call_main/main:6/knead/mix:3/+fold", 100),
        ("_start/__libc_start_main/__libc_start_call_main/main:7/whisk/mix:2", 200),
    ];
    let crack = format!("clone3/help/{LONG}");
    threaded(&[
        ("app", 0, &main),
        ("first", 50, &[(&crack, 100)]),
        ("second", 400, &[("clone3/help/mix:3", 100)]),
    ])
}

/// A browser on a screen of its own.
struct Browser<'p> {
    app: App<'p>,
    terminal: Terminal<TestBackend>,
}

impl<'p> Browser<'p> {
    fn new(profile: &'p Profile, sources: &'p Sources, width: u16, height: u16) -> Self {
        let terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let mut browser = Self { app: App::new(profile, sources, Query::default()), terminal };
        browser.send(&Event::FocusGained);
        browser
    }

    fn send(&mut self, event: &Event) {
        self.app.handle(event);
        self.terminal.draw(|frame| super::draw::draw(&mut self.app, frame)).unwrap();
    }

    /// Presses a key for each character, and returns the screen.
    fn press(&mut self, keys: &str) -> String {
        for key in keys.chars() {
            let special = [('\n', KeyCode::Enter), ('\t', KeyCode::Tab), ('\x1b', KeyCode::Esc)]
                .into_iter()
                .find(|&(known, _)| known == key);
            self.send(&Event::Key(special.map_or(KeyCode::Char(key), |(_, code)| code).into()));
        }
        let Buffer { area, content } = self.terminal.backend().buffer();
        let row = |cells: &[ratatui::buffer::Cell]| {
            cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        };
        content.chunks(usize::from(area.width.max(1))).map(row).collect()
    }

    fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) {
        self.send(&Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
    }

    /// The first line under the view, which names the selection.
    fn selection(&mut self, keys: &str) -> String {
        let screen = self.press(keys);
        screen.lines().rev().nth(2 + usize::from(self.app.search.is_some())).unwrap().to_owned()
    }
}

fn sources() -> Sources {
    Sources::default().with("/src/app.c", SOURCE, 0)
}

fn screen(keys: &str) -> String {
    Browser::new(&kitchen(), &sources(), 80, 24).press(keys)
}

#[test]
fn each_view_looks_as_it_did() {
    let views = [
        ("top_down", ""),
        ("bottom_up", "2"),
        ("flat", "3"),
        ("modules", "m"),
        ("flame", "4"),
        ("timeline", "5---"),
        ("threads", "6"),
        ("info", "7"),
        ("source", "s"),
        ("callers", "c"),
        ("help", "?"),
        ("filtered", "fFwhisk|knead\nIb/mix\n=each={cpu-time}/samples\n"),
    ];
    for (name, keys) in views {
        insta::assert_snapshot!(name, screen(keys));
    }
}

#[test]
fn tab_keeps_the_selected_function_through_every_view() {
    let (profile, sources) = (kitchen(), sources());
    let mut browser = Browser::new(&profile, &sources, 80, 24);
    assert!(browser.selection("jj").starts_with("whisk"));
    for view in ["bottom-up", "flat", "flame", "timeline"] {
        assert!(browser.selection("\t").contains("whisk"), "{view}");
    }
    assert!(browser.press("\t").contains("the cost of whisk in each thread"));
    assert!(browser.selection("\t\t").starts_with("whisk"));
}

#[test]
fn a_filter_is_shown_and_can_be_undone() {
    for (keys, shown, total) in [
        ("f", "[focus mix]", "700 ms cpu-time"),
        ("x", "[ignore mix]", "100 ms cpu-time"),
        ("d", "[hide mix]", "800 ms cpu-time"),
    ] {
        let (filtered, undone) = (screen(keys), screen(&format!("{keys}u")));
        assert!(filtered.contains(shown) && filtered.contains(total), "{filtered}");
        assert!(!undone.contains(shown) && undone.contains("800 ms cpu-time"), "{undone}");
    }
}

#[test]
fn zooming_filters_nothing_and_going_back_returns() {
    let zoomed = screen("kz");
    assert!(
        zoomed.contains("zoomed into knead")
            && zoomed.contains("800 ms cpu-time")
            && !zoomed.contains("whisk"),
        "{zoomed}"
    );
    assert_eq!(screen("kz\x1b"), screen("k"));
}

#[test]
fn a_search_totals_its_matches_and_visits_each_once() {
    let (profile, sources) = (kitchen(), sources());
    let mut browser = Browser::new(&profile, &sources, 80, 24);
    assert!(browser.press("/MIX|KNEAD\n").contains("0 functions"));
    assert!(browser.press("/whisk|knead|fold\n").contains("3 functions, 600 ms (75.0%)"));
    let visited =
        ["", "n", "n", "n", "N"].map(|key| browser.selection(key).split(' ').next().unwrap().to_owned());
    assert_eq!(visited, ["knead", "whisk", "fold", "knead", "fold"]);
}

#[test]
fn a_search_reaches_what_branches_off_a_folded_chain() {
    let (profile, sources) = (profile(&[("a/b/c/d/e/f/g", 99), ("a/b/rare", 1)]), sources());
    assert!(Browser::new(&profile, &sources, 80, 24).selection("/rare\n").starts_with("rare"));
}

#[test]
fn sorting_keeps_the_zoom() {
    assert!(screen("kz>").contains("zoomed into knead"));
}

#[test]
fn a_range_of_the_timeline_filters_the_other_views() {
    let (profile, sources) = (kitchen(), sources());
    // Each of 60 columns is 10 ms.
    let mut browser = Browser::new(&profile, &sources, 77, 24);
    let by_keys = browser.press("5g llll 1");
    assert!(by_keys.contains("[time 0..50.0 ms]") && by_keys.contains("50.0 ms cpu-time"), "{by_keys}");
    browser.press("u5");
    browser.mouse(MouseEventKind::Down(MouseButton::Left), 17 + 40, 4);
    browser.mouse(MouseEventKind::Drag(MouseButton::Left), 17 + 49, 4);
    browser.mouse(MouseEventKind::Up(MouseButton::Left), 17 + 49, 4);
    let by_mouse = browser.press("3");
    assert!(by_mouse.contains("200 ms cpu-time") && !by_mouse.contains("knead"), "{by_mouse}");
}

#[test]
fn picked_threads_filter_the_other_views() {
    let picked = screen("6mjj 1");
    assert!(
        picked.contains("[1 thread picked]")
            && picked.contains("100 ms cpu-time")
            && picked.contains("vector::crack"),
        "{picked}"
    );
}

#[test]
fn a_click_selects_a_row_or_a_view() {
    let (profile, sources) = (kitchen(), sources());
    let mut browser = Browser::new(&profile, &sources, 80, 24);
    let row = browser.press("").lines().position(|line| line.contains("whisk")).unwrap();
    browser.mouse(MouseEventKind::Down(MouseButton::Left), 40, row as u16);
    assert!(browser.selection("").starts_with("whisk"));
    browser.mouse(MouseEventKind::Down(MouseButton::Left), 23, 0);
    assert_eq!(browser.app.tab, super::app::Tab::Flat);
}

#[test]
fn a_long_name_is_short_in_its_row_and_whole_when_selected() {
    let found = screen("/crack\n");
    assert!(found.contains(" vector::crack") && found.replace('\n', " ").contains(LONG), "{found}");
}

#[test]
fn a_source_file_that_changed_after_the_run_is_flagged() {
    let changed = Sources::default().with("/src/app.c", SOURCE, 1);
    assert!(Browser::new(&kitchen(), &changed, 80, 24).press("s").contains("changed since the build"));
    assert!(!screen("s").contains("changed"));
}

#[test]
fn an_export_is_the_view_on_screen_and_replaces_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("zoomed.folded");
    let (profile, sources) = (kitchen(), sources());
    let mut browser = Browser::new(&profile, &sources, 80, 24);
    for expected in ["wrote", "that file exists"] {
        browser.press(if expected == "wrote" { "kze" } else { "e" });
        browser.app.prompt.as_mut().unwrap().answer = path.to_str().unwrap().to_owned();
        assert!(browser.press("\n").contains(expected));
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), "knead;mix 300000000\nknead;mix;fold 100000000\n");
}

#[test]
fn the_end_of_a_deep_hot_path_is_on_the_first_screen() {
    let deep = format!("main/{}leaf", "f/".repeat(5000));
    let first = Browser::new(&profile(&[(&deep, 1)]), &sources(), 80, 24).press("");
    assert!(first.contains("main") && first.contains("4999 frames") && first.contains("  leaf\n"), "{first}");
}

#[test]
fn without_colour_no_view_has_any() {
    let (profile, sources) = (kitchen(), sources());
    let mut browser = Browser::new(&profile, &sources, 160, 40);
    for in_colour in [true, false] {
        browser.app.in_colour = in_colour;
        for keys in ["1", "4", "5"] {
            browser.press(keys);
            let cells = &browser.terminal.backend().buffer().content;
            assert_eq!(
                cells.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset)),
                in_colour
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_keys_and_clicks_at_any_size_keep_the_total(
        is_empty in prop::bool::weighted(0.1),
        steps in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..12u16, 0..200u16], prop_oneof![0..8u16, 0..50u16], 0..8usize), 0..80),
    ) {
        let (profile, sources) = (if is_empty { profile(&[]) } else { kitchen() }, sources());
        let mut browser = Browser::new(&profile, &sources, 80, 24);
        let keys: Vec<_> = BINDINGS.iter().flat_map(|binding| binding.keys).map(|&(key, _)| key).filter(|&key| key != KeyCode::Char('e')).collect();
        for (key, x, y, what) in steps {
            match what {
                0 => browser.terminal.backend_mut().resize(x, y),
                1 => browser.mouse(MouseEventKind::Down(MouseButton::Left), x, y),
                2 => browser.mouse(*key.get(&[MouseEventKind::Drag(MouseButton::Left), MouseEventKind::Up(MouseButton::Left), MouseEventKind::ScrollDown]), x, y),
                _ => browser.send(&Event::Key((*key.get(&keys)).into())),
            }
            browser.app.prompt = None;
        }
        browser.press("U1");
        prop_assert_eq!(browser.app.scope.total(profile.sample_counter().unwrap()), profile.quality.samples);
    }
}
