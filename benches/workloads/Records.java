import java.math.BigInteger;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** Formats, matches, sorts and multiplies with the standard library, and prints a digest. */
public class Records {
  public static void main(String[] arguments) {
    Pattern repeated = Pattern.compile("(\\d)\\1");
    long digest = 0;
    for (int round = 0; round < 6; round++) {
      TreeMap<String, Integer> names = new TreeMap<>();
      for (int id = 0; id < 100_000; id++) {
        String name = String.format("n%05d", id * 7919L % 50_021 + round);
        names.merge(name, repeated.matcher(name).find() ? 2 : 1, Integer::sum);
      }
      digest = 31 * digest + names.hashCode() + BigInteger.valueOf(round + 3).pow(100_000).toString().hashCode();
    }
    System.out.println(digest);
  }
}
