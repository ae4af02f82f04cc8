import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Its argument is the number of rounds, each of 50 ms of CPU time. */
public class Split {
    static final ThreadMXBean CLOCK = ManagementFactory.getThreadMXBean();
    static final long TENTH = 5_000_000;
    static long sink;

    /** Both compilers inline it. */
    static long mix(long value, long count) {
        while (count-- > 0) value = value * 6364136223846793005L + (value >>> 29);
        return value;
    }

    static void half() { sink = mix(sink + 1, 2000); }

    static void three_tenths() { sink = mix(sink + 2, 2000); }

    static void fifth() { sink = mix(sink + 3, 2000); }

    static void repeat(Runnable work, long end) {
        while (CLOCK.getCurrentThreadCpuTime() < end) {
            for (int i = 0; i < 10; i++) work.run();
        }
    }

    public static void main(String[] arguments) {
        for (int round = 0; round < Integer.parseInt(arguments[0]); round++) {
            long start = CLOCK.getCurrentThreadCpuTime();
            repeat(Split::half, start + 5 * TENTH);
            repeat(Split::three_tenths, start + 8 * TENTH);
            repeat(Split::fifth, start + 10 * TENTH);
            if (round == 2) System.out.println("ready");
        }
    }
}
