import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;

/** Leaks heap on each request, amid twice as much garbage, and publishes its heap as Micrometer does. */
public class Server {
    static final Queue<byte[]> leaked = new ConcurrentLinkedQueue<>();
    static volatile byte[] garbage;

    public static void main(String[] args) throws IOException {
        FileOutputStream ledger = new FileOutputStream(System.getenv("LEDGER"), true);
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(System.getenv("PORT"))), 128);
        server.createContext("/metrics", exchange -> {
            Runtime runtime = Runtime.getRuntime();
            reply(exchange, String.format(
                "jvm_memory_used_bytes{area=\"heap\",id=\"all\"} %d%njvm_memory_max_bytes{area=\"heap\",id=\"all\"} %d%n",
                runtime.totalMemory() - runtime.freeMemory(), runtime.maxMemory()).getBytes());
        });
        server.createContext("/", exchange -> {
            String id = exchange.getRequestHeaders().getFirst("X-Request-Id");
            ledger.write((id + "\n").getBytes());
            leaked.add(new byte[256 << 10]);
            garbage = new byte[512 << 10];
            LockSupport.parkNanos(100_000_000);
            reply(exchange, exchange.getRequestMethod().equals("POST") ? exchange.getRequestBody().readAllBytes() : id.getBytes());
        });
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
    }

    static void reply(HttpExchange exchange, byte[] body) throws IOException {
        exchange.sendResponseHeaders(200, body.length);
        exchange.getResponseBody().write(body);
        exchange.close();
    }
}
