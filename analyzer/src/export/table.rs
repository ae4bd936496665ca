//! A view as rows for programs: CSV and JSON. Values are in base units, and a parent comes before its children.

use std::io::{self, Write};

use clap::ValueEnum;
use serde_json::{Map, Number, Value, json};

use crate::views::{Entry, Item, View, ViewKind};

const FIELDS: [&str; 8] = ["name", "id", "parent", "depth", "module", "call_site", "inlined", "joint"];

fn headings(view: &View) -> Vec<String> {
    FIELDS
        .map(str::to_owned)
        .into_iter()
        .chain(view.all_columns().into_iter().map(|column| view.column_name(column)))
        .collect()
}

fn each_row(
    view: &View,
    tops: Vec<Item>,
    mut take: impl FnMut(Vec<Value>) -> io::Result<()>,
) -> io::Result<()> {
    let (columns, mut id) = (view.all_columns(), 0u64);
    let mut pending: Vec<_> = tops.into_iter().rev().map(|item| (item, None, 1u64)).collect();
    while let Some((item, parent, depth)) = pending.pop() {
        id += 1;
        let (module, call_site) = (
            Some(view.module(&item)).filter(|name| !name.is_empty()),
            item.call_site.map(|at| view.scope.place(at)),
        );
        let fields = [
            json!(view.name(&item)),
            json!(id),
            json!(parent),
            json!(depth),
            json!(module),
            json!(call_site),
            json!(item.inlined),
            json!(item.joint),
        ];
        let values = columns.iter().map(|&column| match view.entry(&item, column) {
            Some(Entry::Whole(value)) => Number::from_i128(value).map_or(json!(value as f64), Value::from),
            Some(Entry::Real(value)) => json!(value),
            Some(Entry::Flag(value)) => json!(value),
            None => Value::Null,
        });
        take(fields.into_iter().chain(values).collect())?;
        pending.extend(view.children(&item).into_iter().rev().map(|child| (child, Some(id), depth + 1)));
    }
    Ok(())
}

pub fn write_csv(view: &View, tops: Vec<Item>, out: &mut dyn Write) -> io::Result<()> {
    let cell = |value: Value| match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        Value::String(text) => text,
        other => other.to_string(),
    };
    let mut table = csv::Writer::from_writer(out);
    let mut write = |row: Vec<Value>| {
        // The plain conversion would hide what kind of error it is, and a closed pipe is none.
        table.write_record(row.into_iter().map(cell)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    write(headings(view).into_iter().map(Value::from).collect())?;
    each_row(view, tops, write)?;
    table.flush()
}

pub fn write_json(view: &View, tops: Vec<Item>, out: &mut dyn Write) -> io::Result<()> {
    let (headings, profile) = (headings(view), view.scope.profile);
    let totals = Value::from_iter(profile.named_costs().map(|(id, name)| (name, view.scope.total(id))));
    let filters = json!(view.scope.selection.filters.iter().map(ToString::to_string).collect::<Vec<_>>());
    let is_data = view.scope.selection.data && view.query.view == ViewKind::TopDown;
    let kind = if is_data { ViewKind::Data } else { view.query.view };
    let name = json!(kind.to_possible_value().as_ref().map(|value| value.get_name()));
    write!(out, r#"{{"view":{name},"filters":{filters},"totals":{totals},"rows":["#)?;
    let mut separator = "\n";
    each_row(view, tops, |row| {
        let row = Value::from(Map::from_iter(headings.iter().cloned().zip(row)));
        write!(out, "{}{row}", std::mem::replace(&mut separator, ",\n"))
    })?;
    writeln!(out, "\n]}}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::Format;
    use crate::views::testing::{export, profile};
    use crate::views::{Derived, Query};

    #[test]
    fn names_stay_text_and_a_missing_value_is_empty() {
        let profile = profile(&[("=f(a, \"b\")/g", 2)]);
        let query = Query {
            derived: vec![Derived::parse("each={cpu-time}/samples", &profile.metrics, &[]).unwrap()],
            ..Query::default()
        };
        assert_eq!(
            export(&profile, query.clone(), Format::Csv).lines().collect::<Vec<_>>(),
            [
                "name,id,parent,depth,module,call_site,inlined,joint,cpu-time.inclusive,cpu-time.exclusive,\
             each.inclusive,each.exclusive,samples.inclusive,samples.exclusive",
                r#""'=f(a, ""b"")",1,,1,app,,false,false,2000000,0,1000000.0,,2,0"#,
                "g,2,1,2,app,,false,false,2000000,2000000,1000000.0,1000000.0,2,2",
            ]
        );
        let parsed: Value = serde_json::from_str(&export(&profile, query, Format::Json)).unwrap();
        let first = &parsed["rows"][0];
        assert_eq!(
            (&first["name"], &first["each.exclusive"], &parsed["totals"]["samples"]),
            (&json!("=f(a, \"b\")"), &Value::Null, &json!(2))
        );
    }
}
