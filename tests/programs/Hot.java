// Spends its time in main > outer > inner, and prints the path of its perf map.
public class Hot {
  static int sink;

  static int inner(int value) {
    for (int step = 0; step < 100_000; step++) value = value * 31 + (value >> 7);
    return value;
  }

  static void outer() {
    for (int call = 0; call < 4000; call++) sink = inner(sink + call);
  }

  public static void main(String[] arguments) {
    System.out.println("/tmp/perf-" + ProcessHandle.current().pid() + ".map");
    outer();
  }
}
