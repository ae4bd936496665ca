"""The benchmark behind `benches/run`. Start reading at `rows`."""
